"""One module a command: it parses, calls and prints."""

from niceeval_core.i18n import translate_click

# Before any command is defined, since click words some options as it makes them.
translate_click()
