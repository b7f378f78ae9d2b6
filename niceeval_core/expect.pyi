from niceeval_core.authoring.matchers.base import Matcher as Matcher
from niceeval_core.authoring.matchers.commands import command as command, succeeded as succeeded
from niceeval_core.authoring.matchers.text import (
    excludes as excludes,
    has_sections as has_sections,
    includes as includes,
    includes_url as includes_url,
    mentions_path as mentions_path,
    pattern as pattern,
    similarity as similarity,
)
from niceeval_core.authoring.matchers.values import (
    conforms as conforms,
    equals as equals,
    has as has,
    measure as measure,
    satisfies as satisfies,
)
