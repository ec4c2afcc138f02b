// A recommender: rating ≈ mean + user's bias + item's bias + user's factors · item's factors.
// This process only computes gradients. The rows, their initial values and the optimizer are the server's.
import type { Client, Table } from "rowlane";
import { seededRandom, shuffled } from "./random.js";

const BATCH_SIZE = 256;
const LEARNING_RATE = 0.005;
const L2_PENALTY = 0.02;

export interface Rating {
  user: number;
  item: number;
  stars: number;
}

/** A row holds a bias, then the factors. */
export interface Model {
  users: Table;
  items: Table;
  stars: { mean: number; least: number; most: number };
}

export async function createModel(client: Client, ratings: Rating[], factors: number): Promise<Model> {
  const options = {
    dim: 1 + factors,
    init: { type: "normal", std: 0.1 },
    optimizer: { type: "sgd", learningRate: LEARNING_RATE },
  } as const;
  return {
    users: await client.createTable("users", options),
    items: await client.createTable("items", options),
    stars: {
      mean: ratings.reduce((sum, { stars }) => sum + stars, 0) / ratings.length,
      least: ratings.reduce((least, { stars }) => Math.min(least, stars), Infinity),
      most: ratings.reduce((most, { stars }) => Math.max(most, stars), -Infinity),
    },
  };
}

/** One pass over the ratings, in an order that depends only on `epoch`. */
export async function trainEpoch(model: Model, ratings: Rating[], epoch: number): Promise<void> {
  for (const batch of batchesOf(shuffled(ratings, seededRandom(epoch)))) {
    const { userKeys, itemKeys, userRows, itemRows } = await fetchRows(model, batch, "init");
    const userGradients = new Float32Array(userRows.length);
    const itemGradients = new Float32Array(itemRows.length);
    for (const [index, { stars }] of batch.entries()) {
      const user = rowOf(model, userRows, index);
      const item = rowOf(model, itemRows, index);
      const error = predict(model, user, item) - stars;
      writeGradient(rowOf(model, userGradients, index), error, user, item);
      writeGradient(rowOf(model, itemGradients, index), error, item, user);
    }
    // A key that comes twice in a batch gets one step, with the sum of its gradients.
    await Promise.all([
      model.users.update(userKeys, userGradients),
      model.items.update(itemKeys, itemGradients),
    ]);
  }
}

/** The root of the mean squared error, in stars. */
export async function rmse(model: Model, ratings: Rating[]): Promise<number> {
  let sumOfSquares = 0;
  for (const batch of batchesOf(ratings)) {
    // An item that training never saw should add nothing, rather than its random initial row.
    const { userRows, itemRows } = await fetchRows(model, batch, "zeros");
    for (const [index, { stars }] of batch.entries()) {
      const predicted = predict(model, rowOf(model, userRows, index), rowOf(model, itemRows, index));
      sumOfSquares += (clamp(model, predicted) - stars) ** 2;
    }
  }
  return Math.sqrt(sumOfSquares / ratings.length);
}

/** Every item with the stars that `user` is expected to give it, best first. */
export async function rankItems(model: Model, user: number): Promise<Rating[]> {
  const { values: userRow } = await model.users.get([user], { missing: "zeros" });
  const ranked: Rating[] = [];
  for await (const { keys, values } of model.items.scan()) {
    for (const [index, key] of keys.entries()) {
      ranked.push({ user, item: Number(key), stars: predict(model, userRow, rowOf(model, values, index)) });
    }
  }
  ranked.sort((a, b) => b.stars - a.stars);
  return ranked.map((rating) => ({ ...rating, stars: clamp(model, rating.stars) }));
}

async function fetchRows(model: Model, batch: Rating[], missing: "init" | "zeros") {
  const userKeys = batch.map(({ user }) => user);
  const itemKeys = batch.map(({ item }) => item);
  const [users, items] = await Promise.all([
    model.users.get(userKeys, { missing }),
    model.items.get(itemKeys, { missing }),
  ]);
  return { userKeys, itemKeys, userRows: users.values, itemRows: items.values };
}

function predict(model: Model, user: Float32Array, item: Float32Array): number {
  let stars = model.stars.mean + (user[0] as number) + (item[0] as number);
  for (let column = 1; column < user.length; column++) {
    stars += (user[column] as number) * (item[column] as number);
  }
  return stars;
}

/** The gradient of (error² + L2_PENALTY × |own|²) / 2 with respect to `own`. */
function writeGradient(gradient: Float32Array, error: number, own: Float32Array, other: Float32Array): void {
  gradient[0] = error + L2_PENALTY * (own[0] as number);
  for (let column = 1; column < own.length; column++) {
    gradient[column] = error * (other[column] as number) + L2_PENALTY * (own[column] as number);
  }
}

function clamp({ stars: { least, most } }: Model, stars: number): number {
  return Math.min(Math.max(stars, least), most);
}

function rowOf({ users: { dim } }: Model, rows: Float32Array, index: number): Float32Array {
  return rows.subarray(index * dim, (index + 1) * dim);
}

function* batchesOf(ratings: Rating[]): Generator<Rating[]> {
  for (let first = 0; first < ratings.length; first += BATCH_SIZE) {
    yield ratings.slice(first, first + BATCH_SIZE);
  }
}
