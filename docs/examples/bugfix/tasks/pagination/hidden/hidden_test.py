from pagination import page, page_count

assert page_count(25, 10) == 3, "a partly filled page counts"
assert page_count(20, 10) == 2, "full pages are not followed by an empty one"
assert page_count(0, 10) == 1, "an empty list has one page"
assert page(list(range(25)), 3) == [20, 21, 22, 23, 24], "the last page holds the rest"
