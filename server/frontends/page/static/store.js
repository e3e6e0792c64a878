// The gallery's copy in the browser, which outlasts the page. The server keeps nothing.

const STORE = "works";

/** @type {Promise<IDBDatabase>} */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("tessera");
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id" });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/**
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} act
 * @returns {Promise<T>}
 */
async function transact(mode, act) {
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  transaction.commit(); // At once, as leaving the page would abort it.
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** @returns {Promise<Work[]>} The newest first. */
export const loadWorks = async () => (await transact("readonly", (s) => s.getAll())).reverse();

/** @param {Work} work */
export const saveWork = (work) => transact("readwrite", (store) => store.put(work));

/** @param {Work} work */
export const forgetWork = (work) => transact("readwrite", (store) => store.delete(work.id));
