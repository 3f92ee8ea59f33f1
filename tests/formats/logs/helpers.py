from replaylake.formats.writers import ExportConfig, export_dataset
from replaylake.lake import Lake
from replaylake.stages.import_ import ImportConfig, import_files


class Logs:
    """A folder of log files and a lake to import them into."""

    def __init__(self, folder):
        self.folder, self.lake = folder, Lake(folder / "lake")

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def take(self, *paths, spec=None, into="log", **options):
        spec = spec and self.folder / self.write("spec.yaml", spec)
        config = ImportConfig(paths=paths, into=into, spec=spec, **options)
        return import_files(self.lake, config, cache_dir=self.folder / "cache", root=self.folder)

    def read(self, content, spec=None, name="log.csv", **options):
        return self.take(self.write(name, content), spec=spec, **options)

    def round_trip(self, dataset):
        export_dataset(self.lake, ExportConfig(ref=dataset.ref, format="csv", out=self.folder / "export.csv"))
        return self.take("export.csv", into="again").dataset


def story(imported):
    """Each episode as (first sensor, actions, rewards, how it ended), in plain lists."""
    return [
        (
            episode.observations[:, 0].tolist(),
            None if episode.actions is None else episode.actions.ravel().tolist(),
            None if episode.rewards is None else episode.rewards.tolist(),
            "terminated" if episode.terminations[-1] else "truncated" if episode.truncations[-1] else "open",
        )
        for episode in imported.dataset.episodes()
    ]


def sensors(imported):
    return [episode[0] for episode in story(imported)]


def skipped(imported):
    return [(run.first_line, run.last_line, run.reason) for run in imported.notes.rejections]
