"""Predictors: a model, a trained run, or the files of another program."""
