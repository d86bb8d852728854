import numpy as np
import pytest

from tests.runner.stopped import record, run_until
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.migrations import upgraded_checkpoint

GROUP = "1_multi_transform/{}_chain/1_identity"
# For each chain: where version 0.1 kept a count for line_search, and its places for later stages.
FIRST_RELEASE = {
    "[momentum,lr,line_search]": (["2_identity"], {}),
    "[identity,lr,line_search,identity,momentum]": (["3_identity"], {"3_trace": "4_trace"}),
    "[momentum,lr,line_search] optimizer.groups.head={match:output.bias,lr:0.1}": (
        [GROUP.format("default"), GROUP.format("head")],
        {},
    ),
}


def as_first_released(checkpoint, counts, places):
    arrays = dict(checkpoint.arrays)
    for now, then in places.items():
        arrays = {name.replace(now, then): x for name, x in arrays.items()}
    arrays |= {f"optimizer/chain/{each}/count": np.array(checkpoint.step) for each in counts}
    assert len(arrays) == len(checkpoint.arrays) + len(counts)
    return Checkpoint(arrays, checkpoint.state)


@pytest.mark.slow
@pytest.mark.parametrize("chain", FIRST_RELEASE)
def test_a_line_search_of_the_first_release_resumes_to_the_same_bits(here, says, chain):
    line = f"optimizer=line_search optimizer.chain={chain}"
    stopped = run_until(11, line)
    last = stopped.checkpoint("last")
    as_first_released(Checkpoint.read(last), *FIRST_RELEASE[chain]).write(last)
    assert "going on from step 11" in says(0, "resume", "run")
    assert record(stopped) == record(run_until(None, line, "whole"))


def test_stages_of_one_kind_keep_their_order_past_the_ninth_place():
    old = {"10_trace/x": 2, "9_identity/count": 7, "8_trace/x": 1, "11_trace/x": 3}
    new = {"8_trace/x": 1, "9_trace/x": 2, "10_trace/x": 3}
    old, new = ({f"optimizer/chain/{k}": x for k, x in each.items()} for each in (old, new))
    saved = Checkpoint(old | {"weights/1_w": 5}, {"line_search": 0.5})
    assert upgraded_checkpoint(saved, new) == Checkpoint(new | {"weights/1_w": 5}, saved.state)


def test_a_checkpoint_without_a_line_search_is_left_as_it_is():
    saved = Checkpoint({"optimizer/chain/1_trace/x": 1}, {"step": 3})
    assert upgraded_checkpoint(saved, ["optimizer/chain/0_trace/x"]) == saved
