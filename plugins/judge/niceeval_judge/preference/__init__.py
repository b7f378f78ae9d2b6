"""`niceeval judge prefer`: the judge says which of two stored replies is better."""
