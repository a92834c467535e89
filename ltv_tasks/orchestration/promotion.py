"""The approval and promotion tasks, which make a version that passed its gate the champion."""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context, Param, task

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_tasks.orchestration.notifier import WebhookNotifier
from ltv_tasks.orchestration.task_context import open_task_workspace, report_outcome, skip_task
from ltv_tasks.orchestration.urls import get_root_path
from ltv_tasks.registry.approvals import request_approval, withdraw_approval_request
from ltv_tasks.registry.registry import ArtifactRegistry

APPROVE_OPTION = "Approve"
REJECT_OPTION = "Reject"
# Later runs queue behind a request. When it expires, the next run requests approval of the newest version.
APPROVAL_TIMEOUT = timedelta(days=1)


class ApprovalOperator(HITLOperator):
    """Asks a person to approve a version. It occupies no worker while it waits.

    Args:
        kind: The artifact. Unless operations.approve lists it, the task succeeds immediately.
        version: The version's name, or the XCom of the task that returns it.
        options: Passed to `HITLOperator`.
    """

    template_fields = (*HITLOperator.template_fields, "version")

    def __init__(self, *, kind: ArtifactKind, version: Any, **options: Any) -> None:
        super().__init__(
            subject="Promote this version?",
            options=[APPROVE_OPTION, REJECT_OPTION],
            notifiers=WebhookNotifier(),
            **options,
        )
        self.kind = kind
        self.version = version

    def execute(self, context: Context) -> None:
        """Request the approval in the run of `context`. Skip if an approval would not promote the version."""
        with open_task_workspace() as workspace:
            registry = ArtifactRegistry(workspace, self.kind)
            if self.kind not in workspace.settings.operations.approve:
                return
            if reason := registry.find_reason_to_skip(registry.read_state(), registry.open_version(self.version)):
                withdraw_approval_request(registry)
                skip_task(f"{self.kind} {self.version} kept back: {reason}")
            request_approval(registry, self.version)
        self.subject = f"Promote {self.kind} {self.version}?"
        report_path = f"{get_root_path()}/ltv/reports/{self.kind}/{self.version}"
        self.body = f"It passed its gate. Read [its report]({report_path}) first."
        report_outcome(f"{self.kind} {self.version} awaits approval.")
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        """Return the answer in `event`. A timeout skips the task, because a failure would be retried."""
        if event.get("error_type") == "timeout":
            with open_task_workspace() as workspace:
                withdraw_approval_request(ArtifactRegistry(workspace, self.kind))
            skip_task(f"The request to approve {self.kind} {self.version} expired. The next run renews it.")
        return super().execute_complete(context, event)


@task(task_id="promote")
def promote_version(kind: ArtifactKind, version: str, response: dict[str, Any] | None) -> None:
    """Make `version` the champion of `kind`, unless a rejection, a hold or a champion with newer data prevents it.

    `response` is the result of the approval task, and None if no approval was required.
    """
    with open_task_workspace() as workspace:
        registry = ArtifactRegistry(workspace, kind)
        if response is None:
            event = registry.promote_version(version)
        else:
            author = response["responded_by_user"]["name"]
            reason = response["params_input"].get("why") or "No reason was given."
            if response["chosen_options"] == [APPROVE_OPTION]:
                event = registry.promote_version(version, author, reason)
            else:
                event = registry.reject_version(version, author, reason)
        withdraw_approval_request(registry)
        report_outcome(f"{kind} {event.version} {event.action}: {event.reason}")


def wire_promotion(kind: ArtifactKind, version: Any) -> Any:
    """Add approval and promotion of `kind` after the task whose XCom is `version`, and return the promotion task."""
    reason_param = Param(
        None, type=["null", "string"], title="Reason", description="Recorded in the history with your login."
    )
    approval = ApprovalOperator(
        task_id="approval", kind=kind, version=version, params={"why": reason_param}, response_timeout=APPROVAL_TIMEOUT
    )
    return promote_version(kind, version, approval.output)
