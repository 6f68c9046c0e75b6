// The frame, the router, and the pieces that every page uses.

import { catalogue } from "../lib/language.js";

export const t = catalogue({
  "Runs": "运行",
  "Inbox": "待办",
  "Workflows": "工作流",
  "Main": "主导航",
  "Workbench": "工作台",
  "Roles: {roles}": "角色：{roles}",
  "Switch between light and dark": "切换浅色或深色",
  "Sign in": "登录",
  "Sign out": "退出登录",
  "Skip to the content": "跳到正文",
  "You were signed out. Sign in again to go on.": "登录已失效，请重新登录后继续。",
  "This page cannot be shown": "无法显示此页面",
  "Try again": "重试",
  "Go back": "返回",
  "There is no such page": "页面不存在",
  "Choose Runs, Inbox or Workflows.": "请选择“运行”“待办”或“工作流”。",
  "This page is not up to date. {why}": "此页面不是最新的。{why}",
  "The page changed as you pressed, so nothing was sent.": "点击时页面发生了变化，因此没有提交任何内容。",
  "The server cannot be reached. Check your connection and try again.": "无法连接服务器，请检查网络后重试。",
  "The server answered with status {status}.": "服务器返回了状态码 {status}。",
  "in under a minute": "1分钟内",
  "just now": "刚刚",
  "{n} request|{n} requests": "{n} 次请求",
  "{n} token|{n} tokens": "{n} 个词元",
  "cost {amount}": "费用 {amount}",
});
