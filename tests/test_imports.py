import graphlib

import grimp


def test_no_module_imports_itself_through_others():
    """Imports inside functions count, and so do those that only a type checker follows."""
    graph = grimp.build_graph("replaylake", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "replaylake.core.errors" in imports["replaylake.lake.lake"]
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the modules
