// The page that starts a run.

import { catalogue } from "../lib/language.js";

export const t = catalogue({
  "You may not start runs. Ask an administrator for the role “start”.": "你无权启动运行，请向管理员申请“start”角色。",
  "Input": "输入",
  "Start the run": "启动运行",
  "Your earlier attempt did start this run, so no other was started.": "你上一次提交已经启动了这个运行，因此没有重复启动。",
  "This key started {run} {when}. For a new run, choose another key.": "这个键{when}已用于{run}。如需启动新的运行，请换一个键。",
  "another run": "另一个运行",
  "This key has been used. For a new run, choose another key.": "这个键已被使用。如需启动新的运行，请换一个键。",
  "No reply came, so the run may not have started. Press again: it will not start twice.": "没有收到回复，运行可能尚未启动。请再点一次，不会重复启动。",
  "Key": "键",
  "Your own name for this run, such as an order number. The same key never starts a second run.": "你为这次运行取的标识，例如订单号。同一个键不会启动第二次运行。",
  "Tenant": "租户",
  "Priority": "优先级",
  "Higher goes first. The default is 0.": "数值越大越先执行，默认为 0。",
  "Key and priority": "键和优先级",
  "Start {name}": "启动 {name}",
  "No worker serves this workflow now": "目前没有工作进程承接此工作流",
  "A run that you start will wait until one does. If the workflow was retired, that may be never.": "现在启动的运行会一直等待，直到有工作进程承接。如果此工作流已停用，运行可能永远不会执行。",
});
