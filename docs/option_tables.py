"""Write the tables of options in command-line.md from the declarations that the command line itself uses."""

import re
from pathlib import Path

from phistar.cli.arguments import COMMANDS
from phistar.survey.parsing import flag

PAGE = Path(__file__).with_name("command-line.md")


def with_tables(page):
    """Fill each `<!-- options of COMMAND -->` ... `<!-- end -->`. An option that an earlier table has is only named."""
    listed = []

    def table(match):
        options = COMMANDS[match[1]].options.items()
        shared = [f"`{flag(name)}`" for name, option in options if (name, option) in listed]
        rows = [
            f"| `{' '.join([flag(name), option.values]).strip().replace('|', ' or ')}` | {option.meaning}. |"
            for name, option in options
            if (name, option) not in listed
        ]
        listed.extend(options)
        also = ["", f"As above: {', '.join(shared)}."] if shared else []
        return "\n".join(
            [
                f"<!-- options of {match[1]} -->",
                "| option | meaning |",
                "|---|---|",
                *rows,
                *also,
                "<!-- end -->",
            ]
        )

    return re.sub(r"<!-- options of (\w+) -->.*?<!-- end -->", table, page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
