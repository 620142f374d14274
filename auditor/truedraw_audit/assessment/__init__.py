"""From aggregate states to a report: selects the estimators, runs the checks and draws the conclusions.

selection = select_estimators(evaluator, target_roles, checks)
findings = run_checks(evaluator, selection, checks)
report = build_report(evaluator, selection, findings)
"""
