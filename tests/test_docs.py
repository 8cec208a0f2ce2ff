import re
import runpy
import subprocess
import sys

from tests.support.command import ROOT


def test_the_reference_and_the_example_settings_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["files"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_readme_lists_every_page_and_every_link_leads_somewhere():
    pages = list(ROOT.glob("docs/*.md"))
    assert not [page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()]
    for page in [*ROOT.glob("*.md"), *pages]:
        links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
        assert not [link for link in links if not (page.parent / link).exists()], page


def test_help_imports_no_heavy_library():
    heavy = "{'duckdb', 'polars', 'psycopg', 'confluent_kafka', 'pydantic', 'httpx'}"
    check = f"import sys, cdcctl.cli.main; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
