// Signing in, and what a person's roles leave out.

import { catalogue } from "../lib/language.js";

export const t = catalogue({
  "Sign in to ledgerflow": "登录 ledgerflow",
  "Sign in with your company account": "使用公司账号登录",
  "Use an access token": "使用访问令牌",
  "Access token": "访问令牌",
  "Sign in": "登录",
  "No token? An administrator can make one with {command}.": "没有令牌？管理员可以用 {command} 创建。",
  "That sign-in link was already used, or has expired.": "该登录链接已被使用或已过期。",
  "That sign-in took too long, or began in another browser. Sign in again.": "登录已超时，或是在另一个浏览器中发起的。请重新登录。",
  "The sign-in was cancelled, or your company's sign-in service refused it.": "登录已取消，或被公司的登录服务拒绝。",
  "Your company's sign-in service is not answering. Try again in a few minutes.": "公司的登录服务没有响应，请几分钟后重试。",
  "Your account has no access here. Ask an administrator for it, or sign in with another account.": "你的账号没有访问权限。请联系管理员开通，或使用其他账号登录。",
  "The sign-in could not be completed. An administrator can find the cause in the server's log.": "登录未能完成。管理员可以在服务器日志中查看原因。",
  "Your roles do not include this page": "你的角色无权查看此页面",
  "If you need it, ask an administrator.": "如有需要，请联系管理员。",
  "Go to your inbox": "前往待办",
  "Go to the runs": "前往运行列表",
});
