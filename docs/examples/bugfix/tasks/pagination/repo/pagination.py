def page_count(total, per_page):
    """How many pages a list of results fills. An empty list still has one."""
    return max(1, total // per_page)


def page(results, number, per_page=10):
    """The results on one page. Pages count from 1."""
    if not 1 <= number <= page_count(len(results), per_page):
        raise IndexError(f"there is no page {number}")
    start = (number - 1) * per_page
    return results[start : start + per_page]
