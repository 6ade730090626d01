// The parent's own code, whose flags Plimsoll must not change.
int unrelated() { return 0; }
