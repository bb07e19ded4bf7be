// The home of the agent's account belongs to one user. All others are guests, who may read it but
// for its credentials, and who each have a home of their own to write to.
#pragma once

#include "agent/environment/confinement/sandbox.h"

namespace muster {

// False for `admin`, and for a user whose Unix account is the agent's.
bool IsGuest(const v1::Assignment& assignment);

// Makes it a guest's sandbox.
void CloseAccountsHome(Sandbox& sandbox);

// Makes the guest's home, or brings it up to date, and points the variables there.
void EnterGuestHome(const Sandbox& sandbox, Environment& environment);

}  // namespace muster
