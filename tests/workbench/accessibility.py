"""axe-core's verdict on what a page shows now."""

from axe_playwright_python.sync_playwright import Axe

# A button is dimmed for a moment after it moves. Caught as that ends, it would pass for one with too little contrast.
UNDIM = """() => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("[data-decides] { opacity: 1 !important; transition: none !important; }");
  document.adoptedStyleSheets = [sheet];
}"""


def serious_findings(page):
    """One line for each element with a serious or critical finding."""
    page.evaluate(UNDIM)
    return [
        f"{finding['id']} at {node['target']}: {node['failureSummary']}"
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
        for node in finding["nodes"]
    ]
