"""Writes the locks from packages.toml. Needs Maven, which resolves dependencies as Java's own builds do, and uv."""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from jgo.maven import MavenContext

from cdcctl.runtimes.python_environments import PYTHON

HERE = Path(__file__).parent
POM = """<project><modelVersion>4.0.0</modelVersion><groupId>x</groupId><artifactId>x</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def with_dependencies(roots: list[str], scratch: Path) -> list[str]:
    (scratch / "pom.xml").write_text(POM.format("".join(DEPENDENCY.format(*root.split(":")) for root in roots)))
    command = ["mvn", "-q", "-B", "dependency:list", "-DincludeScope=runtime", "-DoutputFile=list.txt"]
    subprocess.run(command, cwd=scratch, check=True)
    found = re.findall(r"^\s+([^:\s]+):([^:]+):jar:([^:]+):\w+\b(?!:)", (scratch / "list.txt").read_text(), re.M)
    return sorted(":".join(parts) for parts in found)


def locked(ecosystem: str, name: str, path: Path) -> dict[str, object]:
    content = path.read_bytes()
    return {"from": ecosystem, "name": name, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def lock_package(package: dict[str, list[str]], scratch: Path) -> list[dict[str, object]]:
    files = []
    resolved = with_dependencies(package["resolved"], scratch) if "resolved" in package else []
    for name in resolved + package.get("maven", []):
        group, artifact, version, classifier, packaging = [*name.split(":"), "", "jar"][:5]
        component = MavenContext().project(group, artifact).at_version(version)
        files.append(locked("maven", name, component.artifact(classifier=classifier, packaging=packaging).resolve()))
    for name in package.get("pypi", []):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", str(folder)]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, name], check=True)
        files.append(locked("pypi", name, next(folder.iterdir())))
    return files


def lock_python(package: dict[str, list[str]]) -> str:
    """In pip's format, for any machine."""
    options = ["--generate-hashes", "--no-header", "--no-annotate", "--python-version", PYTHON]
    options += [f"--no-emit-package={name}" for name in package["without"]]
    command = ["uv", "pip", "compile", "--quiet", *options, "-"]
    return subprocess.run(
        command, input="\n".join(package["python"]), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def main() -> None:
    packages = tomllib.loads((HERE / "packages.toml").read_text())
    (HERE / "pyflink.lock").write_text(lock_python(packages.pop("pyflink")))
    with tempfile.TemporaryDirectory() as scratch:
        lock = {name: lock_package(package, Path(scratch)) for name, package in packages.items()}
    blocks = [f'"{name}": [\n' + ",\n".join(map(json.dumps, files)) + "\n]" for name, files in lock.items()]
    (HERE / "lock.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    main()
