import io
import threading

from niceeval_core.cli.streams import RedactingStream
from niceeval_core.text.redaction import Redactor


def test_another_thread_printing_in_the_middle_of_a_secret_does_not_set_it_free():
    printed = io.StringIO()
    stream = RedactingStream(printed, Redactor(["sk-12345678"]))

    stream.write("sk-123")
    other = threading.Thread(target=stream.write, args=["hello "])
    other.start()
    other.join()
    stream.write("45678 and sk")
    stream.release()

    assert printed.getvalue() == "hello [redacted] and sk"
