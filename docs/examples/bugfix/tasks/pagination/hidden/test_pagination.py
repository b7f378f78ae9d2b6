import unittest

from pagination import page, page_count


class Fixed(unittest.TestCase):
    def test_a_partly_filled_page_counts(self):
        assert page_count(25, 10) == 3, "25 results take three pages"

    def test_the_last_page_holds_the_rest(self):
        assert page(list(range(25)), 3) == [20, 21, 22, 23, 24], "page 3 has the last five"


class AsBefore(unittest.TestCase):
    def test_no_empty_page_follows_full_ones(self):
        assert page_count(20, 10) == 2, "20 results take two pages"

    def test_an_empty_list_has_one_page(self):
        assert page_count(0, 10) == 1, "no results take one page"
