import gc

import tensorweft as tw


def test_buffers_freed_by_the_cycle_collector_can_be_used_again():
    for turn in range(3):
        cycle = [tw.arange(5000 + turn) * 2]
        cycle.append(cycle)
        assert int(cycle[0][-1]) == 2 * (4999 + turn)
        tw.eval(cycle[0])
        del cycle
        gc.collect()
