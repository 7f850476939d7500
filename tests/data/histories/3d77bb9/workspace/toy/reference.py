# The fake host never runs this.
