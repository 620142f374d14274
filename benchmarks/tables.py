"""Markdown tables of benchmark results, and the command line of a study."""

import argparse
from functools import partial


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_header(column_names):
    return f"{format_row(column_names)}\n{'|---' * len(column_names)}|"


def print_study_table(cases, name_filters, run_case):
    """Print a row for each case whose name contains one of `name_filters`, or for every case if that is empty.

    `run_case(case)` returns the row's cells by column name. Rows are printed as they complete, as studies are slow.
    """
    selected_cases = [case for case in cases if any(text in case.name for text in name_filters or [""])]
    for index, case in enumerate(selected_cases):
        row = run_case(case)
        if index == 0:
            print(format_header(row.keys()))
        print(format_row(row.values()), flush=True)


def parse_study_arguments(description, *, log_count, seed, logs_help="the number of logs for each case"):
    """Parse `names`, `--logs` and `--seed`, with `log_count` and `seed` as the defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these strings")
    parser.add_argument("--logs", type=int, default=log_count, help=logs_help)
    parser.add_argument("--seed", type=int, default=seed)
    return parser.parse_args()


def run_study_command(description, cases, run_case, **defaults):
    """Print `run_case(case, log_count=, seed=)` for the selected cases. `defaults` are `parse_study_arguments`'s."""
    arguments = parse_study_arguments(description, **defaults)
    print_study_table(cases, arguments.names, partial(run_case, log_count=arguments.logs, seed=arguments.seed))
