from tests.support.cluster import cluster

APP = "tests.apps.django_shop"


def test_django_is_set_up_and_no_node_inherits_a_connection():
    with cluster(APP, "worker --concurrency 1", "orchestrator", env={"DJANGO_SETTINGS_MODULE": APP}) as running:
        run = running.client.start("queries")
        assert run.wait(30) == "completed"
        assert [node["attempts"] for node in run.state()["nodes"]] == [1, 1, 1]
