"""Workflows with no English in their names or their data, so that any on their pages is the workbench's own."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from ledgerflow import (
    Budget,
    Context,
    Fail,
    Workflow,
    action,
    approval,
    ask,
    back_to,
    each,
    guard,
    llm,
    loop,
    parallel,
    route,
    sleep,
    step,
    wait_for,
)


class 工单(BaseModel):
    客户: str = "张三"
    金额: Decimal = Decimal("1234.50")
    渠道: Literal["快递", "自提"] = "快递"
    明细: list[int] = [1, 2, 3, 4]
    日期: date = date(2027, 1, 4)
    截止: datetime | None = None
    加急: bool = False


class 方案(BaseModel):
    理由: str
    退款: Decimal


@llm(output=方案)
def 起草(客户: str) -> str:
    """根据工单起草退款方案。"""
    return f"请为{客户}起草方案。"


@step
def 计价(行: int) -> int:
    if 行 % 2 == 0:
        raise Fail("缺货", f"第 {行} 行缺货。")
    return 行 * 10


@step
def 核对(ctx: Context) -> bool:
    return ctx.path.endswith("@2")


@step
def 询价() -> int:
    raise Fail("无报价", "没有人报价。")


def 退订() -> None:
    pass


@action(compensate=退订)
def 预订(ctx: Context) -> str:
    ctx.artifacts.put("凭证", "已预订")
    return "已预订"


class 线路中断(Exception):
    pass


@action
def 扣款() -> str:
    raise 线路中断("没有收到答复。")


审批 = approval(
    "审批", of="起草", show=["客户", "金额"], required=2, timeout=7200, on_reject=back_to("起草", max_rounds=2)
)
退款 = Workflow("退款", input=工单, steps=[起草, 审批], budget=Budget(requests=10))
订单 = Workflow(
    "订单",
    input=工单,
    steps=[
        each("逐行", over="明细", item="行", do=[计价], on_error="collect"),
        loop("复核", do=[核对], until="核对"),
        route("发货", on="渠道", cases={"快递": [预订], "自提": [sleep("备货", 60)]}),
        parallel(
            guard("比价", do=[询价], fallback=[ask("预算", output=int)]), wait_for("签收", payload=str), name="收尾"
        ),
    ],
)
付款 = Workflow("付款", input=工单, steps=[预订, 扣款])
采购 = Workflow("采购", input=工单, steps=[预订, 询价])
