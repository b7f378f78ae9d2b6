"""`compare --labels`: a comparison of pass rates or scores, corrected for the judge's errors."""
