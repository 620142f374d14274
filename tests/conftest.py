import os

import pytest

pytest.register_assert_rewrite("tests.auditor.report_comparison")

# No test may depend on the terminal that started it. readline sets COLUMNS behind the back of `os.environ`.
for name in "COLUMNS", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE":
    os.environ.pop(name, None)
    os.unsetenv(name)
