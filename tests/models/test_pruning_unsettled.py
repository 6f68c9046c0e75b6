from ledgerflow import Retry, Workflow, action


def test_a_run_whose_action_may_have_taken_effect_is_kept_until_that_is_settled(kit):
    @action(idempotent=True, retry=Retry(attempts=1))
    def pay() -> str:
        raise TimeoutError("The reply was lost.")

    run = kit.run(Workflow("paying", steps=[pay]))
    assert (run.status(), kit.client.ops.prune(0)) == ("failed", 0)
    run.resolve("pay", output="paid")
    assert (run.status(), kit.client.ops.prune(0)) == ("completed", 1)
