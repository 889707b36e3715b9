import { LRUCache } from "lru-cache";

const MIXED = "mixed";
const MAX_CHARACTERS = 2 ** 20;

/**
 * The `initialize` that all of a user's workers have had so far, with which their spares can be initialized early.
 * A wrong guess costs a whole boot, so there is no guessing for a user once their clients have differed.
 */
export class UsualProfiles {
  private readonly byUser = new LRUCache<string, string>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (profile, user) => profile.length + user.length,
  });

  of(user: string): string | undefined {
    const profile = this.byUser.get(user);
    return profile === MIXED ? undefined : profile;
  }

  note(user: string, profile: string): void {
    this.byUser.set(user, (this.byUser.get(user) ?? profile) === profile ? profile : MIXED);
  }
}
