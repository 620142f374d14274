"""`truedraw backtest`: an estimate compared with the result of an A/B test."""
