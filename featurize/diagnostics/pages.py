"""Fill an HTML template. Every value is escaped."""

from typing import Any

import jinja2

from featurize.files.documents import PathLike, write_file


def write_page(package: str, template: str, out: PathLike, **values: Any) -> None:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("featurize.diagnostics")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    write_file(out, environment.get_template(template).render(values).encode(errors="replace"))
