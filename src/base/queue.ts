/** First in, first out, in constant time: `Array.shift` is not, once an array is long. */
export class Queue<Item> {
  #items: (Item | undefined)[] = new Array(16);
  #head = 0;
  #length = 0;

  get length(): number {
    return this.#length;
  }

  push(item: Item): void {
    if (this.#length === this.#items.length) {
      const items = this.#items;
      this.#items = items.slice(this.#head).concat(items.slice(0, this.#head), new Array(items.length));
      this.#head = 0;
    }
    this.#items[(this.#head + this.#length++) & (this.#items.length - 1)] = item;
  }

  peek(): Item | undefined {
    return this.#items[this.#head];
  }

  shift(): Item | undefined {
    if (this.#length === 0) return undefined;
    const item = this.#items[this.#head];
    this.#items[this.#head] = undefined;
    this.#head = (this.#head + 1) & (this.#items.length - 1);
    this.#length--;
    return item;
  }

  /** Empties the queue and returns what it held. */
  drain(): Item[] {
    const items: Item[] = [];
    for (let item = this.shift(); item !== undefined; item = this.shift()) items.push(item);
    return items;
  }
}
