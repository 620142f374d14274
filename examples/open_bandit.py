"""Audit the Open Bandit Dataset: estimate the click rate of a uniform policy on ZOZOTOWN.

    python examples/open_bandit.py PATH

PATH is one of the data set's logs, such as bts/all/all.csv, or a directory, whose logs are each audited in turn. The
data is by ZOZO, Inc. (Saito, Aihara, Matsutani and Narita, 2020), and is not included here.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from truedraw_audit import AuditError, Report, audit


def is_log(path: Path) -> bool:
    return "propensity_score" in pd.read_csv(path, nrows=0).columns


def summarize_report(report: Report) -> list[str]:
    (target,) = report.targets
    row_count = report.log.rows
    click_count = round(row_count * (report.log.mean_reward or 0))
    lines = [f"The log has {row_count:,} impressions and {click_count:,} clicks."]
    if (target.weights.max or 0) > 1.001:
        lines.append(
            f"Importance weights for the uniform policy reach {target.weights.max:,.0f}, so the effective sample size "
            f"is {target.weights.ess:,.0f} impressions and {target.weights.events:.3g} clicks."
        )
    elif target.weights.max:
        lines.append("The logging policy is uniform too, so the estimate equals the logged click rate.")
    if target.estimates:
        rate = target.estimates[target.headline]
        lines.append(f"The uniform policy's click rate is between {rate.low:.3%} and {rate.high:.3%}.")
    else:
        failed_codes = ", ".join(
            finding.code for finding in report.findings + target.findings if finding.status == "fail"
        )
        lines.append(f"The estimate is withheld, as {failed_codes} failed.")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    csv_paths = [path] if path.is_file() else sorted(path.rglob("*.csv"))
    log_paths = list(filter(is_log, csv_paths))
    if not log_paths:
        parser.error(f"{path} contains no CSV file with a propensity_score column")
    for log_path in log_paths:
        # The log doesn't say how many items were eligible, but each campaign numbers its own from 0.
        item_count = pd.read_csv(log_path, usecols=["item_id"])["item_id"].max() + 1
        try:
            report = audit(log_path, targets=[f"uniform:items={item_count}"])
        except AuditError as error:
            sys.exit(str(error))
        print(f"== {log_path} ==", report, "", "In short:", *summarize_report(report), "", sep="\n")


if __name__ == "__main__":
    main()
