"""Build on a remote service, approve, deploy, and roll back. No model is involved."""

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

import httpx2
from pydantic import BaseModel

from ledgerflow import Approved, Cancelled, Context, Fail, Resource, Workflow, action, approval, job, step


class Release(BaseModel):
    commit: str


class Deployment(BaseModel):
    image: str
    previous: str


def connect() -> Iterator[httpx2.Client]:
    with httpx2.Client(base_url=os.environ["BUILD_SERVICE_URL"], trust_env=False) as client:
        yield client


Service = Annotated[httpx2.Client, Resource(connect, shared=True)]


def post(service: httpx2.Client, path: str, ctx: Context, **body: str) -> Any:
    """The service ignores a key that it has seen, which is what makes these actions idempotent."""
    return service.post(path, json=body, headers={"Idempotency-Key": ctx.idempotency_key}).raise_for_status().json()


@action(idempotent=True)
def submit(commit: str, service: Service, ctx: Context) -> str:
    return str(post(service, "/builds", ctx, commit=commit)["id"])


def poll(job_id: str, service: Service) -> str | None:
    """An HTTP error says nothing about the build, so it only means "ask again"."""
    build = service.get(f"/builds/{job_id}").raise_for_status().json()
    if build["status"] == "failed":
        raise Fail("build_failed", f"Build {job_id} failed.")
    if build["status"] == "cancelled":
        raise Cancelled
    return build["image"] if build["status"] == "built" else None


def cancel(job_id: str, service: Service, ctx: Context) -> None:
    post(service, f"/builds/{job_id}/cancel", ctx)


@action(idempotent=True)
def restore(deploy: Deployment, service: Service, ctx: Context) -> Deployment:
    return Deployment(**post(service, "/live", ctx, image=deploy.previous))


@action(idempotent=True, compensate=restore)
def deploy(go_live: Approved[str], service: Service, ctx: Context) -> Deployment:
    return Deployment(**post(service, "/live", ctx, image=go_live.value))


@step
def health(deploy: Deployment, service: Service) -> str:
    if not service.get("/live").raise_for_status().json()["healthy"]:
        raise Fail("unhealthy", f"{deploy.image} failed its health check.")
    return f"{deploy.image} is live."


release = Workflow(
    "release",
    input=Release,
    steps=[
        job("image", submit=submit, poll=poll, cancel=cancel, every=0.5, backoff=1.5, deadline=timedelta(hours=1)),
        approval("go_live", of="image", timeout=timedelta(days=1), description="Deploy this image?"),
        deploy,
        health,
    ],
    limit=1,  # One release at a time, so that `previous` is still the right thing to restore.
    rollback="auto",
)

if __name__ == "__main__":
    from examples import runner
    from examples.build_service import BuildService

    with BuildService() as remote, runner.example("deploy", env={"BUILD_SERVICE_URL": remote.url}) as example:
        run = example.run(release, {"commit": "v2"})
        if run.status() == "completed":
            print("\nNow an operator changes their mind, and calls run.rollback().")
            run.rollback()
            example.follow(run)
        print(f"\nThe service has run: {' -> '.join(remote.deployed)}")
