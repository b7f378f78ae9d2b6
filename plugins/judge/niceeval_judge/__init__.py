"""Graders that ask a model."""

from niceeval_judge.graders import closed_qa, factuality, rubric, summarizes

__all__ = ["closed_qa", "factuality", "rubric", "summarizes"]
