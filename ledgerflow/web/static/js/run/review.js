export { reviewCard } from "../review/card.js";
