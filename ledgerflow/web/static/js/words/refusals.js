// What the server's error codes mean.

import { catalogue } from "../lib/language.js";

export const t = catalogue({
  "This request has been decided, or has changed since it was shown, so nothing was done.": "该请求已被处理，或在显示之后有了变化，因此本次操作未生效。",
  "The server failed. Its log has the details.": "服务器出错，详情见服务器日志。",
  "This key was used before, with another input.": "该键已被使用过，且当时的输入与本次不同。",
  "The database is not available just now.": "数据库暂时不可用。",
  "You are not allowed to see or do this.": "你没有查看此内容或执行此操作的权限。",
  "This does not exist, or is not yours to see.": "该内容不存在，或你无权查看。",
  "You are not signed in, or the credential is no longer valid.": "尚未登录，或凭据无效。",
  "There is no workflow of this name.": "没有这个名称的工作流。",
  "The value was not accepted.": "提交的内容未被接受。",
  "This cannot be done in the present state.": "当前状态下无法执行此操作。",
  "The value is too large.": "提交的内容过大。",
  "The server refused this.": "服务器拒绝了此操作。",
  "{refusal} Details: {message}": "{refusal}详情：{message}",
});
