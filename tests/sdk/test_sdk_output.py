"""What the ranks wrote, however it was cut into chunks."""

import pytest
from muster._output import render
from muster.api import LogChunk, LogPosition


def shown(writes, world_size, cut, **options):
    chunks = [
        LogChunk(rank=rank, world_size=world_size, data=data[i : i + cut], position=position)
        for position, rank, data in ((LogPosition(attempt=n), *rest) for n, *rest in writes)
        for i in range(0, len(data), cut)
    ]
    return b"".join(render(chunks, shows_one_rank=False, **options))


@pytest.mark.parametrize("cut", [1, 3, 1000])
def test_ranks_share_the_output_line_by_line(cut):
    bars = b"1%\n\rinner\033[A\r2%\n\r     \033[A\r3%\n"
    writes = [(1, 0, b"half"), (1, 1, bars), (1, 0, b" done\r\n\nlast"), (2, 1, b"\xff\n")]
    assert shown(writes, 2, cut) == b"[1] 1%\n[1] 3%\n[0] half done\n[0] \n[0] last\n[1] \xff\n"


def test_a_bar_that_goes_on_is_shown_now_and_then():
    writes = [(1, 0, b"\r1%"), (1, 0, b"\r2%"), (1, 0, b"\r3%\n")]
    assert shown(writes, 2, 1000, redraw_seconds=0) == b"[0] 1%\n[0] 2%\n[0] 3%\n"


@pytest.mark.parametrize("cut", [1, 3, 1000])
def test_a_terminal_gets_only_text_colours_and_movement(cut):
    harmless = "\033[31mé\033[2K\r\t".encode()
    title, clipboard, question = b"\033]0;x\a", b"\033]52;c;eA==\033\\", b"\033[6n"
    data = (
        title + harmless + clipboard + question + b"\033(0\x0e\033[?1049h\033[3J\033c\xff\033]\nz"
    )
    assert shown([(1, 0, data)], 1, cut) == data
    assert shown([(1, 0, data)], 1, cut, is_for_terminal=True) == harmless + b"\\xff\nz\033[0m"
