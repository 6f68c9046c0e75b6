"""axe-core's verdict on what a page shows now."""

from axe_playwright_python.sync_playwright import Axe


def serious_findings(page):
    """One line for each element with a serious or critical finding."""
    return [
        f"{finding['id']} at {node['target']}: {node['failureSummary']}"
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
        for node in finding["nodes"]
    ]
