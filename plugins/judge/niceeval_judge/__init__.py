"""Graders, and a simulated user, that ask a model."""

from niceeval_judge.graders import closed_qa, factuality, rubric, summarizes
from niceeval_judge.skills.suites import skill_evals
from niceeval_judge.users import simulated_user

__all__ = ["closed_qa", "factuality", "rubric", "simulated_user", "skill_evals", "summarizes"]
