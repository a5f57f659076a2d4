"""The paper's representations. The default model imports none of this."""
