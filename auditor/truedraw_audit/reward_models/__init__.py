"""Reward models, which predict rewards for the direct method and the doubly robust estimators."""
