import type { Rating } from "./matrix-factorization.js";
import { seededRandom, shuffled } from "./random.js";

const GENRES = 4;

/** Each user likes or dislikes each genre, and each item is a blend of genres: a pattern for the model to find. */
export function generateRatings({ users = 600, items = 400, ratingsPerUser = 120 } = {}): Rating[] {
  const random = seededRandom(1);
  const drawBlend = (): number[] => Array.from({ length: GENRES }, () => 2 * random() - 1);
  const catalog = Array.from({ length: items }, (_, index) => ({ item: index + 1, blend: drawBlend() }));
  const ratings: Rating[] = [];
  for (let user = 1; user <= users; user++) {
    const taste = drawBlend();
    for (const { item, blend } of shuffled(catalog, random).slice(0, ratingsPerUser)) {
      const match = blend.reduce((sum, share, genre) => sum + share * (taste[genre] as number), 0);
      const mood = random() - 0.5;
      const stars = Math.round(3 + 2 * match + mood);
      ratings.push({ user, item, stars: Math.min(Math.max(stars, 1), 5) });
    }
  }
  return ratings;
}
