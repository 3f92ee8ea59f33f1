"""`replaylake transform`: labelling, upsampling and stitching."""

from dataclasses import asdict

from .options import Force, Sets, parse_pairs
from .output import Output, fields, showing_events

# These hold SQL, a path or a REF, whose text YAML would misread: 'x' = y, say, or a name such as 007.
_VERBATIM = {"reward", "where"}


def transform(
    kind: str, ref: str, /, *, into: str, sets: Sets = None, seed: int = 0, force: Force = False
) -> Output:
    """Make a dataset from another: add rewards or actions, or generate more episodes.

    Args:
        kind: relabel, otr, preferences, trajectory-labels, inverse-dynamics, synther, stitch or module:Class.
        ref: NAME, NAME@VERSION, or a snapshot's folder.
        into: The dataset whose new version this becomes.
        seed: Fixes the model and whatever is drawn at random.
    """
    from ..api import transform as run
    from ..transforms.config import TransformConfig

    named = TransformConfig(kind=kind).transform_class
    texts = {*_VERBATIM, *named.dataset_settings, *named.file_settings}
    given = [(pair, *pair.partition("=")) for pair in sets or ()]
    settings = {key.strip(): value for _, key, equals, value in given if equals and key.strip() in texts}
    settings |= parse_pairs([pair for pair, key, *_ in given if key.strip() not in settings], "--set")
    with showing_events():
        result = run(kind, ref, into=into, settings=settings, seed=seed, force=force)
    line = f"{result.ref}: {result.episodes:,} episodes, {result.steps:,} steps"
    report = fields({name.replace("_", " "): value for name, value in result.report.items()})
    return Output(asdict(result), line, report, then=["train", into, "--steps", 5000])
