"""Plans: generators that yield the steps of a run, and get each outcome back."""
