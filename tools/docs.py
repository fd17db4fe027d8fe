"""Rewrites every generated file. `make docs` runs it from the root of the checkout."""

from pathlib import Path

from tools import family_reference, settings_reference


def main() -> None:
    for generator in (settings_reference, family_reference):
        for path, text in generator.generated(Path()).items():
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
