"""`truedraw monitor`: audits each day once, compares it with earlier days, and accumulates each target's lift."""
