// Labels of a search that was left before the server had confirmed them.
import * as api from "./api.js";
import { coalesced } from "./dom.js";
import { complain } from "./notices.js";

const parcels = [];

export const isEmpty = () => !parcels.length;

// `reopen` is a query that leads to the same draft, should the live one be gone.
export function post(query, reopen, changes) {
  parcels.push({ query, reopen, changes });
  deliver();
}

export const deliver = coalesced(async () => {
  while (parcels.length) {
    const [parcel] = parcels;
    const wasOpen = Boolean(parcel.query);
    try {
      parcel.query ??= (await api.call("POST", "v1/queries", parcel.reopen)).query;
      for (; parcel.changes.length; parcel.changes.shift()) await api.send("PATCH", `v1/queries/${parcel.query}`, parcel.changes[0]);
    } catch (error) {
      if (api.isPassing(error)) return; // the status poll tries again
      if (wasOpen && error.code === "no_query") {
        parcel.query = null;
        continue;
      }
      complain(error);
    }
    if (parcel.query) api.close(parcel.query);
    parcels.shift();
  }
});
