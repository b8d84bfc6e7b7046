import torch

from mmbatch.bench._harness import isolated


def test_a_forked_job_has_one_thread_whatever_its_parent_has():
    """With more, it would hang in its first large copy once the parent has made one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert isolated(torch.get_num_threads) == 1
    finally:
        torch.set_num_threads(threads)
