/** Collects what a set-up creates, so that a failure at any point undoes all of it. */
export class Scope {
  readonly #resources: { close(): void }[] = [];
  #isClosed = false;

  /** After `close`, a late arrival is closed at once. */
  readonly keep = <Resource extends { close(): void }>(resource: Resource): Resource => {
    if (this.#isClosed) resource.close();
    else this.#resources.push(resource);
    return resource;
  };

  /** Newest first. */
  close(): void {
    this.#isClosed = true;
    for (const resource of this.#resources.splice(0).reverse()) resource.close();
  }
}

export type Keep = Scope["keep"];
