import pytest


@pytest.mark.slow
@pytest.mark.only_with("pinned-torch")
def test_a_script_ends_cleanly_while_autograds_thread_waits_for_the_gil(bare, write):
    script = write("""
        import ctypes, os, sys, time, torch

        class SlowShutdown:
            def __del__(self, sleep=time.sleep):
                sleep(1)

        # On one core, at the lowest priority, the thread is overtaken once it has reported the pass done.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        weight = torch.ones(100, device="cuda", requires_grad=True)
        weight.register_hook(lambda gradient: os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0)))
        loss = weight.sum()
        sys.kept = (weight, loss, SlowShutdown())
        print("true", flush=True)
        sys.setswitchinterval(100)
        loss.backward()
        ctypes.PyDLL(None).sleep(1)  # with the GIL held
    """)
    assert bare(script, env={"TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0"})


@pytest.mark.only_with("pinned-torch")
def test_allocations_that_threads_report_out_of_order_keep_their_lines(fit, write):
    write("""
        import torch
        from torch.cuda._gpu_trace import MemoryAllocationCallbacks as registry
        weight = torch.ones(8, device="cuda", requires_grad=True)
        weight.sum().backward()
        report = registry.callback_list.pop()
        first, second = torch.ones(1 << 20, device="cuda"), torch.ones(1 << 21, device="cuda")
        registry.add_callback(report)
        report(second.data_ptr()), report(first.data_ptr())
    """)
    answer = fit("train.py")
    assert answer["verdict"] == "fits" and not answer["breakdown"].get("workspaces")
