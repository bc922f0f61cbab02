import signal
import threading
import time

import pytest

from tensorcli import waiting
from tensorcli.engine import workers


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_signal_that_another_thread_takes_ends_a_wait(on_workers):
    def take_it():
        time.sleep(0.05)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)

    def wait(_):
        waiting.pause(30)
        sat_out.append(True)

    sat_out, started = [], time.monotonic()
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=take_it).start()
            workers.spread(wait, [0, 1], 1 << 40 if on_workers else 0)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not sat_out and time.monotonic() < started + 30
